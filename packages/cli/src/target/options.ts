import { InvalidArgumentError, Option, type Command } from 'commander';
import { quoteForShell } from '../output/text.js';

export interface TargetOptions {
  duckdb?: string;
  /** The path of a module. */
  destination?: string;
  pipeline?: string;
  /** An environment of the config. */
  env?: string;
  dataset?: string;
  workDir?: string;
}

export function parseNonEmpty(text: string): string {
  // An unset shell variable must not fall back to some other pipeline.
  if (text === '') throw new InvalidArgumentError('It is empty.');
  return text;
}

export function parseWholeNumber(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError('Give a whole number.');
  return Number(text);
}

export const envOption = (): Option =>
  new Option('--env <name>', 'an environment of millrace.config.ts (default: MILLRACE_ENV)').argParser(parseNonEmpty);

/** Adds the options that say which pipeline a command is about. */
export function withTargetOptions(command: Command, { readsConfig = true } = {}): Command {
  const options = [
    new Option('--pipeline <name>', 'the pipeline, when there are several'),
    ...(readsConfig ? [envOption().conflicts(['duckdb', 'destination'])] : []),
    new Option('--duckdb <file>', 'the DuckDB file that it loads into').conflicts('destination'),
    new Option('--destination <module>', 'a JavaScript or TypeScript module that exports the destination, of any kind'),
    new Option('--dataset <name>', 'the dataset, when there are several'),
    new Option('--work-dir <folder>', 'the working folder (default: MILLRACE_WORK_DIR, or .millrace)'),
  ];
  for (const option of options) command.addOption(option.argParser(parseNonEmpty).helpGroup('Which pipeline:'));
  return command;
}

/** Spells the options as they are typed, each after a space. */
export function formatFlags(options: TargetOptions): string {
  const flags = [
    ['pipeline', options.pipeline],
    ['env', options.env],
    ['duckdb', options.duckdb],
    ['destination', options.destination],
    ['dataset', options.dataset],
    ['work-dir', options.workDir],
  ];
  return flags.map(([flag, value]) => (value === undefined ? '' : ` --${flag} ${quoteForShell(value)}`)).join('');
}
