"""What operators see and do, for the admin API and the commands alike."""
