import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';

/** The text of each file, by its absolute path. */
export type OutputFiles = Map<string, string>;

/** Makes these the only files in dist/. Unchanged ones are left alone, since a running program may be reading them. */
export function writeDist(files: OutputFiles): void {
  for (const [path, text] of files) {
    if (existsSync(path) && readFileSync(path, 'utf8') === text) continue;
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text, { mode: text.startsWith('#!') ? 0o755 : 0o644 });
  }
  for (const name of readdirSync('dist', { recursive: true, encoding: 'utf8' })) {
    const path = resolve('dist', name);
    if (!files.has(path) && statSync(path).isFile()) rmSync(path);
  }
}
