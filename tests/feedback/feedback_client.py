"""A reader who gives feedback through the API, on the left CC view of the first study unless told otherwise."""

from tests.support.console import make_client

BOX_OUTSIDE_MASS = [100, 700, 180, 780]  # a box in the breast, away from the phantom's mass


class FeedbackClient:
    def __init__(self, archive, name):
        self.api = make_client(archive.database, archive.data_directory.root, "viewer", name)

    def get_study(self):
        return self.api.get("/api/studies/1").json()

    def get_image(self, label="L CC"):
        return next(entry for entry in self.get_study()["images"] if entry["label"] == label)

    def get_review(self):
        return self.get_image()["review"]

    def post_feedback(self, verdict, status=200, label="L CC", **fields):
        url = f"/api/studies/1/images/{self.get_image(label)['id']}/feedback"
        response = self.api.post(url, json={"verdict": verdict, **fields})
        assert response.status_code == status, response.text
        return response.text

    def post_verdict(self, verdict, index=0):
        self.post_feedback(verdict, mark=self.get_review()["lesions"][index]["id"])

    def confirm(self, status=200):
        return self.post_feedback("complete", status, seen=self.get_review()["stamp"])

    def undo(self):
        return self.api.post("/api/studies/1/feedback/undo")
