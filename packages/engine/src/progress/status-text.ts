import { pluralize } from '@millrace/core';
import type { Status } from './status.js';
import { clock, printable } from './words.js';

const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';
const WIDEST_BAR = 24;
const NARROWEST_BAR = 6;
const GAP = '  ';
const DOING = { extract: 'extracting', normalize: 'normalizing', load: 'loading' };

/** Cuts text to a number of terminal columns. */
export type Cut = (text: string, columns: number) => string;

const present = (...parts: (string | false | undefined)[]): string[] =>
  parts.filter((part): part is string => Boolean(part));
const troubles = ({ failed, warnings }: Status): string[] =>
  present(failed > 0 && `${failed} failed`, warnings > 0 && pluralize(warnings, 'warning'));

function figures({ stage, stageSeconds, rows, rowsPerSecond }: NonNullable<Status['current']>): string[] {
  const rate = rowsPerSecond && Number(rowsPerSecond.toPrecision(rowsPerSecond < 10 ? 2 : 3));
  return present(
    rows !== undefined && pluralize(rows, 'row'),
    rate ? `${pluralize(rate, 'row')}/s` : stage !== 'extract' && `for ${clock(stageSeconds)}`,
  );
}

/** One plain line. */
export function statusLine(status: Status): string {
  const { pipeline, seconds, done, total, current } = status;
  const doing = current ? [`${DOING[current.stage]} ${current.resource}`, ...figures(current)] : ['starting'];
  return `${printable(`${pipeline} [${clock(seconds)}] ${present(total > 1 && `${done}/${total} resources done`, ...doing, ...troubles(status)).join(', ')}`)}\n`;
}

/** Drops facts from the end until a name has some room, and then cuts the name. Facts are one column to a character. */
function fitted(name: string, facts: string[], columns: number, cut: Cut): string {
  const room = (): number => columns - facts.reduce((sum, fact) => sum + GAP.length + fact.length, 0);
  while (facts.length > 1 && room() < Math.min(name.length, 12)) facts.pop();
  return cut([cut(printable(name), Math.max(4, room())), ...facts].join(GAP), columns);
}

/** The live lines of one run, none wider than `columns`. */
export function statusFrame(status: Status, columns: number, cut: Cut): string[] {
  const { pipeline, seconds, done, total, current } = status;
  const facts = present(total > 1 && `${done}/${total} resources`, clock(seconds), ...troubles(status));
  const width = Math.min(WIDEST_BAR, columns - [pipeline.slice(0, 24), '', ...facts].join(GAP).length);
  if (total > 1 && width >= NARROWEST_BAR)
    facts.unshift('█'.repeat(Math.floor((width * done) / total)).padEnd(width, '░'));
  const spinner = SPINNER[Math.floor(seconds * 10) % SPINNER.length]!;
  const doing = current
    ? fitted(`${spinner} ${current.resource}`, [DOING[current.stage], ...figures(current)], columns, cut)
    : cut(`${spinner} starting`, columns);
  return [fitted(pipeline, facts, columns, cut), doing];
}
