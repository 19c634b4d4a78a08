"""All that reads model folders of earlier versions, which must keep their scores."""
