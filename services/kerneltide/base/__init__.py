"""What any part may use: errors, output files, durations and times, wording and the allocator."""
