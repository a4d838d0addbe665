"""Watch jobs unattended: record each as it starts, and send alerts when something goes wrong."""
