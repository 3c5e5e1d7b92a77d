import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

/** The generator of `objects` and `merge`: pages of 1,000 parsed rows. */
export function* pages(data) {
  for (const name of readdirSync(join(data, 'flat')).sort()) {
    const lines = readFileSync(join(data, 'flat', name), 'utf8')
      .trimEnd()
      .split('\n');
    for (let start = 0; start < lines.length; start += 1000)
      yield lines.slice(start, start + 1000).map((line) => JSON.parse(line));
  }
}
