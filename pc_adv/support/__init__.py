"""What any part may need: errors, checked settings, whole files, plug-ins, the log and the machine."""
