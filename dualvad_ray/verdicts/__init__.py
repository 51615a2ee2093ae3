"""What people have marked on a run's footage: verdicts, corrected labels and notes."""
