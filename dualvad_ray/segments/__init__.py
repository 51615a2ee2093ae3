"""Cut a video into segments, and allocate a budget among them. The probe and the scan both do this."""
