import { pluralize } from '@millrace/core';
import type { RunStatus } from './status.js';
import { formatClock, printable } from './format.js';

const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';
const MAX_BAR_WIDTH = 24;
const MIN_BAR_WIDTH = 6;
const GAP = '  ';
const STAGE_VERBS = { extract: 'extracting', normalize: 'normalizing', load: 'loading' };

/** Cuts text to a number of terminal columns. */
export type Truncate = (text: string, columns: number) => string;

const compact = (...parts: (string | false | undefined)[]): string[] =>
  parts.filter((part): part is string => Boolean(part));
const describeProblems = ({ failed, warnings, lagSeconds }: RunStatus): string[] =>
  compact(
    lagSeconds !== undefined && `${lagSeconds.toFixed(1)} s behind`,
    failed > 0 && `${failed} failed`,
    warnings > 0 && pluralize(warnings, 'warning'),
  );

function describeProgress({ stage, stageSeconds, rows, rowsPerSecond }: NonNullable<RunStatus['current']>): string[] {
  const rate = rowsPerSecond && Number(rowsPerSecond.toPrecision(rowsPerSecond < 10 ? 2 : 3));
  return compact(
    rows !== undefined && pluralize(rows, 'row'),
    rate ? `${pluralize(rate, 'row')}/s` : stage !== 'extract' && `for ${formatClock(stageSeconds)}`,
  );
}

/** Formats the status as one plain line, for a log. */
export function statusLine(status: RunStatus): string {
  const { pipeline, seconds, done, total, current } = status;
  const doing = current
    ? [`${STAGE_VERBS[current.stage]} ${current.resource}`, ...describeProgress(current)]
    : ['starting'];
  const facts = compact(total > 1 && `${done}/${total} resources done`, ...doing, ...describeProblems(status));
  const line = `${pipeline} [${formatClock(seconds)}] ${facts.join(', ')}`;
  return `${printable(line)}\n`;
}

/**
 * Fits a name and some facts on a line: it drops facts from the end until the name has some room, and then truncates
 * the name. Each character of a fact takes one column.
 */
function fitLine(name: string, facts: string[], columns: number, truncate: Truncate): string {
  const room = (): number => columns - facts.reduce((sum, fact) => sum + GAP.length + fact.length, 0);
  while (facts.length > 1 && room() < Math.min(name.length, 12)) facts.pop();
  return truncate([truncate(printable(name), Math.max(4, room())), ...facts].join(GAP), columns);
}

/** Formats the status as the live lines of a terminal, none wider than `columns`. */
export function statusFrame(status: RunStatus, columns: number, truncate: Truncate): string[] {
  const { pipeline, seconds, done, total, current } = status;
  const facts = compact(total > 1 && `${done}/${total} resources`, formatClock(seconds), ...describeProblems(status));
  const width = Math.min(MAX_BAR_WIDTH, columns - [pipeline.slice(0, 24), '', ...facts].join(GAP).length);
  if (total > 1 && width >= MIN_BAR_WIDTH)
    facts.unshift('█'.repeat(Math.floor((width * done) / total)).padEnd(width, '░'));
  const spinner = SPINNER.charAt(Math.floor(seconds * 10) % SPINNER.length);
  const doing = current
    ? fitLine(
        `${spinner} ${current.resource}`,
        [STAGE_VERBS[current.stage], ...describeProgress(current)],
        columns,
        truncate,
      )
    : truncate(`${spinner} starting`, columns);
  return [fitLine(pipeline, facts, columns, truncate), doing];
}
