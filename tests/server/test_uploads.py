"""The large files that the page uploads."""

from tests.server.chatting import PHOTO


def test_uploads_need_the_key_and_keep_to_their_limits(serving_here):
    with serving_here({}, api_key="k", max_body_mb=1) as server:
        assert server.http().post("/v1/attachments", content=PHOTO).status_code == 401
        http = server.http(headers={"x-api-key": "k"})
        for body in (bytes(9 << 20), (bytes(1 << 20) for _ in range(9))):
            assert http.post("/v1/attachments", content=body).status_code == 413
        urls = [http.post("/v1/attachments", content=PHOTO + bytes(7 << 20)).json()["url"] for _ in range(3)]
        assert [http.post("/v1/preview", json={"file": url}).status_code for url in urls] == [410, 200, 200]
