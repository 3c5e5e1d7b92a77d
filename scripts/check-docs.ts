// Type-checks every ```ts block of the given Markdown files (default: README.md and docs/) against the built
// package. Each block is a module of its own, under the tsconfig that scaffolds get. A block marked `file=NAME` can be
// imported by the others of its page, and one marked `unchecked` is left out.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { TSC } from './tsc.js';

const BLOCK = /^ *```(?:ts|typescript)\b(.*)\n([^]*?)^ *```/gm;

interface CodeBlock {
  page: string;
  file: string | undefined;
  code: string;
}

function defaultPages(): string[] {
  const manual = readdirSync('docs', { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.md'));
  return ['README.md', ...manual.map((name) => `docs/${name}`)].filter((page) => existsSync(page));
}

function readBlocks(page: string): CodeBlock[] {
  const text = readFileSync(page, 'utf8').replaceAll('\r\n', '\n');
  const matches = [...text.matchAll(BLOCK)].filter(([, marks = '']) => !marks.includes('unchecked'));
  // Blank lines stand in for the text above, so that the compiler's line numbers are the page's.
  return matches.map((match) => ({
    page,
    file: /file=(\S+)/.exec(match[1] ?? '')?.[1],
    code: `${text.slice(0, match.index).replace(/[^\n]/g, '')}\n${match[2]}`,
  }));
}

/** Writes a block into its page's folder, and gives its path there. Of two blocks for one file, imports get the later. */
function writeBlock(folder: string, { page, file, code }: CodeBlock, index: number): string {
  const pageFolder = page.replace(/\W/g, '-');
  const path = join(pageFolder, dirname(file ?? '.'), `block-${index}.ts`);
  mkdirSync(join(folder, dirname(path)), { recursive: true });
  writeFileSync(join(folder, path), `${code}export {};\n`);
  if (file !== undefined) writeFileSync(join(folder, pageFolder, file), code);
  return path;
}

function compile(blocks: readonly CodeBlock[]): boolean {
  // Inside the package, 'millrace' resolves through its own exports.
  mkdirSync('.cache', { recursive: true });
  const folder = mkdtempSync('.cache/docs-');
  try {
    const files = blocks.map((block, index) => writeBlock(folder, block, index));
    const tsconfig = { extends: resolve('templates/_base/tsconfig.json'), files };
    writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify(tsconfig));
    const { status, stdout, stderr } = spawnSync(process.execPath, [TSC, '--pretty', 'false'], {
      cwd: folder,
      encoding: 'utf8',
    });
    const toPage = (name: string, index: string): string => blocks[Number(index)]?.page ?? name;
    process.stderr.write(stdout.replace(/^\S*block-(\d+)\.ts/gm, toPage) + stderr);
    return status === 0;
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const pages = process.argv.length > 2 ? process.argv.slice(2) : defaultPages();
const blocks = pages.flatMap(readBlocks);
if (blocks.length === 0) throw new Error(`No ts block was found in ${pages.join(', ')}.`);
if (compile(blocks)) console.log(`${blocks.length} code blocks in ${pages.length} pages compile.`);
else process.exitCode = 1;
