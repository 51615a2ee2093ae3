"""`dualvad watch`: record streams, scan what is new, and raise the alarm. Nothing here knows of Ray."""
