"""Running an agent: each of its calls is answered from the history, or made and recorded."""
