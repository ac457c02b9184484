"""What people see of a crawl."""
