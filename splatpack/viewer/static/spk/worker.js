// The script of a worker, where a bundler resolves the package's imports.

import { ZSTDDecoder } from "zstddec";
import { serve } from "./streaming/serve.js";

serve({ ZSTDDecoder });
