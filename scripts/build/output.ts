import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';

/**
 * Makes `files` (text by absolute path) the only files in dist/ whose names match `kind`.
 * Unchanged files are left alone, because a running program may be reading them.
 */
export function writeOutput(files: ReadonlyMap<string, string>, kind: RegExp): void {
  for (const [path, text] of files) {
    if (existsSync(path) && readFileSync(path, 'utf8') === text) continue;
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text, { mode: text.startsWith('#!') ? 0o755 : 0o644 });
  }
  for (const name of readdirSync('dist', { recursive: true, encoding: 'utf8' })) {
    const path = resolve('dist', name);
    if (kind.test(name) && !files.has(path)) rmSync(path);
  }
}
