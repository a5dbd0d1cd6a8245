"""What keeps a shared memory healthy: sections, lifetimes and temperature."""
