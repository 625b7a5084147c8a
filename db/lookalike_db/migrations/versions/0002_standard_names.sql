-- Runs last, because the other parts of revision 0002 use the column names of revision 0001.
ALTER TABLE images RENAME stamp TO version_tag;
ALTER TABLE models RENAME length TO dimension;
ALTER TABLE retired_vectors RENAME length TO dimension;
ALTER TABLE jobs RENAME unscanned TO unscanned_source_ids;
ALTER TABLE jobs RENAME vocabularies TO vocabulary_mode;
ALTER TABLE jobs RENAME awaited TO dependency_job_ids;
ALTER TABLE jobs RENAME untidy TO needs_cleanup;
ALTER TABLE jobs RENAME unfit_workers TO incompatible_workers;
ALTER TABLE batches RENAME holder TO lease_owner;
ALTER TABLE batches RENAME losses TO lease_loss_count;
ALTER TABLE batches RENAME strikes TO decode_crash_count;
ALTER TABLE batches RENAME errors TO error_count;
ALTER TABLE workers RENAME slots TO process_count;

UPDATE batches SET kind = 'cleanup' WHERE kind = 'tidy';
UPDATE sources SET kind = 'directory' WHERE kind = 'folder';
