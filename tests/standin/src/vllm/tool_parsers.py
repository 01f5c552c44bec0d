class ToolParserManager:
    @staticmethod
    def list_registered():
        return ["hermes", "mistral", "qwen3_xml"]
