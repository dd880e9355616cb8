# A small model on this machine is both the target and the optimizer. It needs no key.
target: local
max_reply_tokens: 12
