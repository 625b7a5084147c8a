"""The routes that submit, list and cancel jobs."""

from collections.abc import Callable

from fastapi import APIRouter

from lookalike.jobs import Job, JobStatus
from lookalike_api.dependencies import AppState, CollectionDependency, StateDependency
from lookalike_api.responses import AsciiJSONResponse
from lookalike_api.schemas import IndexRequestBody, JobId

router = APIRouter(tags=["Jobs"])


@router.post("/collections/{name}/jobs", name="index_sources", status_code=202, response_model=JobStatus)
async def index_sources(
    state: StateDependency, collection: CollectionDependency, parameters: IndexRequestBody
) -> AsciiJSONResponse:
    """Queue sources that lie under the server's roots. The collection is made if it is new."""
    # `map` is lazy, so the validation accesses the file system in the executor and not in the event loop.
    sources = map(state.roots.validate_source, parameters.sources)
    return await submit_job(
        state, lambda: collection.submit(*sources, preset=parameters.preset, remove_missing=parameters.remove_missing)
    )


@router.get("/collections/{name}/jobs", name="list_jobs_of_collection", response_model=list[JobStatus])
async def list_collection_jobs(state: StateDependency, collection: CollectionDependency) -> AsciiJSONResponse:
    """One collection's running jobs, then its latest others."""
    return AsciiJSONResponse(await state.executors.lookups.run(state.client.jobs, collection.name))


@router.get("/jobs", name="list_jobs", response_model=list[JobStatus])
async def list_jobs(state: StateDependency) -> AsciiJSONResponse:
    """Running jobs, then the latest others."""
    return AsciiJSONResponse(await state.executors.lookups.run(state.client.jobs))


@router.get("/jobs/{job_id}", name="get_job", response_model=JobStatus)
async def get_job(state: StateDependency, job_id: JobId) -> AsciiJSONResponse:
    """A job's progress. Its images can be searched once `state` is `done`."""
    return AsciiJSONResponse(await state.executors.lookups.run(state.client.job(job_id).status))


@router.post("/jobs/{job_id}/cancel", name="cancel_job", response_model=JobStatus)
async def cancel_job(state: StateDependency, job_id: JobId) -> AsciiJSONResponse:
    """Stop a job. What it has stored stays, and queueing the same sources resumes it."""
    await state.executors.changes.run(state.client.job(job_id).cancel)
    return await get_job(state, job_id)


async def submit_job(state: AppState, submit: Callable[[], Job]) -> AsciiJSONResponse:
    """Call `submit` in an executor, and return 202 with the new job's status and URL."""
    status = await state.executors.changes.run(lambda: submit().status())
    return AsciiJSONResponse(status, 202, {"Location": f"/jobs/{status.id}"})
