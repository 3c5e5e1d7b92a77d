// node bench/listing/run.mjs [objects]
// Lists that many objects (default 100,000) and a tenth as many, each in a process of its own, and compares their memory.
// The client is the real AWS SDK. The server only answers ListObjectsV2, from arithmetic, since filling a real one takes minutes.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const MOST_HELD_GROWTH = 1.15;
const MOST_PEAK_GROWTH = 1.5;
const PAGE = 1000;
const large = Number(process.argv[2] ?? 100_000);

const keyOf = (index) =>
  `events/day=${String(Math.floor(index / 50)).padStart(6, '0')}/part-${String(index).padStart(8, '0')}.csv`;
const objectOf = (index) =>
  `<Contents><Key>${keyOf(index)}</Key><LastModified>2025-01-01T00:00:00.000Z</LastModified><ETag>"${index.toString(16).padStart(32, '0')}"</ETag><Size>${index}</Size></Contents>`;

let requests = 0;
const server = createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url, 'http://127.0.0.1');
  const [count, from] = [Number(/\d+/.exec(pathname)[0]), Number(searchParams.get('continuation-token'))];
  const to = Math.min(count, from + PAGE);
  const objects = Array.from({ length: to - from }, (_, offset) => objectOf(from + offset)).join('');
  requests++;
  response.end(
    `<ListBucketResult>${objects}${to < count ? `<IsTruncated>true</IsTruncated><NextContinuationToken>${to}</NextContinuationToken>` : ''}</ListBucketResult>`,
  );
}).listen(0, '127.0.0.1');
await once(server, 'listening');

async function list(count, ...flags) {
  const args = [
    ...flags,
    fileURLToPath(new URL('list.mjs', import.meta.url)),
    `s3://objects-${count}`,
    `http://127.0.0.1:${server.address().port}`,
  ];
  requests = 0;
  const seen = JSON.parse(
    (await promisify(execFile)(process.execPath, args, { env: { AWS_EC2_METADATA_DISABLED: 'true' } })).stdout,
  );
  if (seen.files !== count || seen.bytes !== (count * (count - 1)) / 2)
    throw new Error(`Listed ${seen.files} of ${count} objects, or the wrong ones.`);
  return { ...seen, requests };
}

const results = [];
for (const count of [Math.ceil(large / 10), large])
  results.push({ ...(await list(count)), heldBytes: (await list(count, '--expose-gc')).heldBytes });
server.close();

const mib = (bytes) => Number((bytes / 2 ** 20).toFixed(1));
console.table(
  results.map((result) => ({
    objects: result.files,
    requests: result.requests,
    'live heap, MiB': mib(result.heldBytes),
    'peak resident, MiB': mib(result.peakBytes),
  })),
);
const [held, peak] = ['heldBytes', 'peakBytes'].map((figure) => results[1][figure] / results[0][figure]);
console.log(
  `Ten times the objects took ${held.toFixed(2)} times the live heap (bound ${MOST_HELD_GROWTH}) and ${peak.toFixed(2)} times the peak (bound ${MOST_PEAK_GROWTH}).`,
);
process.exitCode = held <= MOST_HELD_GROWTH && peak <= MOST_PEAK_GROWTH ? 0 : 1;
