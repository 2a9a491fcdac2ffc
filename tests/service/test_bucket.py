import pytest

from tests.service.rig import HEALTHY


@pytest.mark.tensorrt
def test_the_store_can_be_a_bucket(rig):
    reason = "needs s3fs and an S3 server: pip install s3fs 'moto[server]'"
    s3fs, moto = (pytest.importorskip(name, reason=reason) for name in ("s3fs", "moto.server"))
    (server := moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    try:
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        rig.env.update(AWS_ENDPOINT_URL=url, AWS_ACCESS_KEY_ID="a", AWS_SECRET_ACCESS_KEY="b")
        rig.env.update(AWS_DEFAULT_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
        bucket = s3fs.S3FileSystem(key="a", secret="b", endpoint_url=url, use_listings_cache=False)
        bucket.mkdir("team")
        first, twin = rig.serve("--store=s3://team/builds").run(HEALTHY), rig.run(HEALTHY)
        assert (first["exit_code"], twin["cached"]) == (0, True)
        rig.http.delete(f"/v1/jobs/{first['id']}").raise_for_status()
        (engine,) = bucket.glob("team/builds/**/*.engine")
        assert rig.file(twin, "engines/" + engine.rpartition("/")[2]).content == bucket.cat(engine)
    finally:
        server.stop()
