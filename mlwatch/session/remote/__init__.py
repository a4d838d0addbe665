"""Jobs on other machines, through the user's own OpenSSH client.

`serving` runs an ordinary session there, and streams its recording over ssh's standard input and
output. `session` mirrors it here. The command line imports `hosts` on every start, so this module
imports nothing.
"""
