"""The web page: its views as JSON, its static files, and the form that opens offline."""
