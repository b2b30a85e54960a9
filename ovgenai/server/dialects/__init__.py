"""The generating routes. Each translates one API's request and reply."""
