/** What a page tells its reader to do. docs/contributing.md describes the fences. */
export type Step =
  | { kind: 'write'; line: number; file: string; text: string }
  | { kind: 'edit'; line: number; file: string; before: string; after: string }
  | { kind: 'command'; line: number; command: string; output: string; fails: boolean };

const FENCE = /^```(\w+)(.*)\n([^]*?)^```/gm;

/** One side of a diff: its context, and the lines with that sign. */
function diffSide(diff: string, sign: '-' | '+'): string {
  const lines = diff.trimEnd().split('\n');
  const kept = lines.filter((line) => line === '' || line.startsWith(' ') || line.startsWith(sign));
  return kept.map((line) => `${line.slice(1)}\n`).join('');
}

function readCommands(transcript: string, line: number, lastFails: boolean): Step[] {
  const entries = transcript.split(/^\$ /m).slice(1);
  return entries.map((entry, index) => {
    const [command, ...output] = entry.split('\n');
    const fails = lastFails && index === entries.length - 1;
    return { kind: 'command', line, command, output: output.join('\n'), fails };
  });
}

export function readSteps(markdown: string): Step[] {
  return [...markdown.matchAll(FENCE)].flatMap((match): Step[] => {
    const [, language, marks, text] = match;
    const above = markdown.slice(0, match.index);
    const line = above.split('\n').length;
    if (language === 'console') return readCommands(text, line, marks.includes('fails'));

    const file = /file=(\S+)/.exec(marks)?.[1];
    if (file === undefined) return [];
    // Rendered Markdown hides the fence's marks.
    const paragraph = above.trimEnd().split('\n\n').at(-1);
    if (!paragraph?.includes(`\`${file}\``)) throw new Error(`The paragraph above line ${line} must name ${file}.`);
    if (language !== 'diff') return [{ kind: 'write', line, file, text }];
    return [{ kind: 'edit', line, file, before: diffSide(text, '-'), after: diffSide(text, '+') }];
  });
}

/** Drops what depends on the width of a value: runs of spaces, the length of rules, and blank lines. */
function normalize(output: string): string[] {
  const lines = output.split('\n').map((line) => line.trim().replace(/ +/g, ' ').replace(/─+/g, '─'));
  return lines.filter((line) => line !== '');
}

function linePattern(line: string): string {
  if (line === '…') return '(?:.*\n)*';
  const literals = line.split('…').map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  return `${literals.join('.*')}\n`;
}

/** In the stated output, `…` stands for any text within a line, and alone for any number of lines. */
export function matchesStated(actual: string, stated: string): boolean {
  const pattern = new RegExp(`^${normalize(stated).map(linePattern).join('')}$`);
  return pattern.test(`${normalize(actual).join('\n')}\n`);
}
