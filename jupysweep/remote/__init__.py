"""Work on other machines through the system's `ssh`: SSH hosts and login nodes alike."""
