"""Split learning between real processes: the label holder runs `serve`, and each other party runs `join`.

`label_holder/` and `party/` hold the two sides. The modules beside them are what both sides share.
"""
