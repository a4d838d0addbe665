"""Put a remedy in force in all of a job's ranks or in none, and measure its effect."""
