"""What people look at: progress while a run goes, and the report afterwards."""
