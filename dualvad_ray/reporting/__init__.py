"""What people see: progress, the report page and exports."""
