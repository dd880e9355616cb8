"""`skillopt review`: the user marks the judge's verdicts, and judges are held to the marks."""
