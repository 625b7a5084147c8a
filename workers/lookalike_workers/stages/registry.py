"""Maps each batch kind to the function that runs it. Importing this module imports torch."""

from collections.abc import Callable

from lookalike_core.enums import BatchKind
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.stages import cleanup, encode, fit, project, publish, sample, scan

STAGE_FUNCTIONS: dict[BatchKind, Callable[[BatchContext], None]] = {
    BatchKind.SCAN: scan.scan_sources,
    BatchKind.SAMPLE: sample.sample_descriptors,
    BatchKind.FIT_VOCABULARIES: fit.fit_vocabularies,
    BatchKind.ENCODE: encode.encode_images,
    BatchKind.FIT_PROJECTION: fit.fit_projection,
    BatchKind.PROJECT: project.project_contents,
    BatchKind.BUILD: publish.build_index,
    BatchKind.PUBLISH: publish.publish_draft,
    BatchKind.CLEANUP: cleanup.clean_up_job,
}
