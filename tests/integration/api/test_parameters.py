"""Invalid filters, repeated parameters and notes on ambiguous filters, over HTTP."""

import json

import pytest

from tests.integration.api.servers import parse_json
from tests.support.image_factory import QUICK_RECIPE, create_photo, encode_jpeg, write_photos


@pytest.fixture(params=["images", "search", "statement"])
def send_request(request, http, collection_url, image_ids):
    """Return a function that sends query parameters to each route that accepts filters."""

    def send_to_route(**parameters):
        if request.param == "images":
            return http.get(f"{collection_url}/images", params=parameters)
        return http.post(f"{collection_url}/{request.param}", params={"id": image_ids["0000.jpg"], **parameters})

    return send_to_route


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"where": "colr!=red"}, "Did you mean 'color'"),
        ({"where": "color<5"}, "color='red'"),
        ({"offset": [1, 2]}, "'offset' takes one value"),
    ],
)
def test_invalid_parameter_returns_422_with_cause(send_request, parameters, message):
    response = send_request(**parameters)
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_response_includes_filter_note_and_verification(http, collection, tmp_path):
    collection.index(*write_photos(tmp_path, range(2)), recipe=QUICK_RECIPE)
    collection.upload([("a.jpg", encode_jpeg(create_photo(5)))], {"width": 30}).wait()
    url, where = f"/collections/{collection.name}", {"where": "width>100"}
    listing = http.get(f"{url}/images", params=where)
    body = parse_json(http.get(f"{url}/search", params={"id": listing.json()[0]["id"], "verify": True, **where}))
    assert body["notes"] == json.loads(listing.headers["Lookalike-Notes"])
    assert "metadata.width>100" in body["notes"][0]
    assert body["results"][0]["verification"] == "confirmed"
