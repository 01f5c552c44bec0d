class ReasoningParserManager:
    @staticmethod
    def list_registered():
        return ["deepseek_r1", "qwen3"]
