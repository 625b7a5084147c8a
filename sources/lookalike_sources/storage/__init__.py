"""Access to individual files on local disks, HTTP servers and S3. `files` selects the backend from the location."""
