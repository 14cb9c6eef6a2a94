"""ProfPace: clusters a corpus, and fits schedules to event logs."""
