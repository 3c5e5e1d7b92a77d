// One run in a process of its own, whose memory is nobody else's.
import { duckdb, pipeline } from 'millrace';

const { file, workDir, stage, rows, pageRows, settings, options } = JSON.parse(process.argv[2]);

function* pages() {
  for (let start = 0; start < rows; start += pageRows) {
    yield Array.from({ length: pageRows }, (_, index) => ({
      id: start + index,
      text: Buffer.alloc(400, `${start + index} `).toString(),
    }));
  }
}

const pipe = pipeline({ name: 'test', destination: duckdb(file), workDir, progress: false, ...settings });
if (stage === 'load') await pipe.normalize().then(() => pipe.load());
else await pipe[stage](pages(), { table: 't', ...options });
