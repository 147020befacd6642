"""Following a chat as the sink stores its rows."""
