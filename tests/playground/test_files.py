def test_the_page_has_a_strict_policy_and_can_be_cached(server):
    answer = server.http.get("/")
    policy = answer.headers["content-security-policy"]
    assert answer.headers["content-type"].startswith("text/html")
    assert "default-src 'none'" in policy and "trusted-types 'none'" in policy
    assert "unsafe" not in policy and "http" not in policy
    assert server.http.get("/", headers={"if-none-match": answer.headers["etag"]}).status_code == 304


def test_only_the_playgrounds_files_are_served(server):
    assert "Permission is hereby granted" in server.http.get("/static/vendor/dagre.esm.js.LEGAL.txt").text
    for path in ("/static/%2e%2e/__init__.py", "/static/vendor", "/static/", "/static/%00"):
        assert server.http.get(path).json()["code"] == "not-found"
