"""Following chats as the sink stores their rows, for the Python readers and for the server alike.

- `feed` listens for the sink's commits, and reads the new rows of all waiting followers in one query.
- `waiters` lets a thread or a task wait for the feed.
- `follower` keeps one position in one chat. It pages by itself while it is behind, and then waits on the feed.
- `changes` turns a follower's rows into a projection's changed entities.
- `subscription` is the loop of `tail` and `watch`, and `event_wait` is that of `wait_for`.
- `patience` decides when those loops give up.
"""
