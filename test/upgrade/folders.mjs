// Keeps files inside a fixture's JSON, as `{ [path]: { text } or { base64 } }`.
import { isUtf8 } from 'node:buffer';
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

export function encodeFile(bytes) {
  return isUtf8(bytes) && !bytes.includes(0) ? { text: bytes.toString() } : { base64: bytes.toString('base64') };
}

export const decodeFile = ({ text, base64 }) =>
  text === undefined ? Buffer.from(base64, 'base64') : Buffer.from(text);

export function saveFolder(folder) {
  const paths = readdirSync(folder, { recursive: true }).filter((path) => statSync(join(folder, path)).isFile());
  return Object.fromEntries(paths.sort().map((path) => [path, encodeFile(readFileSync(join(folder, path)))]));
}

export function restoreFolder(folder, files) {
  for (const [path, file] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), decodeFile(file));
  }
}
