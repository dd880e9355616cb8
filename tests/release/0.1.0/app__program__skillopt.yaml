target: cmd:./model
