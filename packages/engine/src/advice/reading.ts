// Advice on how files and pages are found and fetched.
import type { Advice, Trace } from '@millrace/core';
import { count, duration, longExtractions, type Extraction } from './rule.js';

/** Listing this many names takes twenty requests to an object store. */
const MANY_NAMES = 20_000;
const FEW_MATCHES = 0.1;

/**
 * Whether neither JavaScript nor DuckDB had work for most of the time, because the source waited for something outside.
 */
function waitsOnSource({ seconds, sourceSeconds, idleSeconds, cpuSeconds }: Extraction): boolean {
  return Math.min(sourceSeconds, idleSeconds) >= seconds / 2 && cpuSeconds < seconds / 4;
}

/** Picks a page size that gives twice as many pages as workers, so that one slow page does not leave the rest idle. */
const pageSizeFor = (items: number, workers: number): number => Math.max(1, Math.floor(items / (workers * 2)));

export function serialFiles(trace: Trace): Advice[] {
  return longExtractions(trace)
    .filter(waitsOnSource)
    .flatMap(({ resource: { name, counts, extractParallelism }, sourceSeconds }) => {
      const { stepFiles = 0, filesMatched = stepFiles } = counts;
      const files = Math.min(stepFiles, filesMatched);
      if (files < 2 || (counts.parallelized && extractParallelism > 1)) return [];
      const workers = extractParallelism > 1 ? extractParallelism : 5;
      const steps = [
        ...(counts.parallelized ? [] : ['.parallelize() after the step that reads them']),
        ...(extractParallelism > 1 ? [] : [`extractParallelism: ${workers}`]),
      ];
      const finding =
        `"${name}" read ${count(files)} files one at a time, ` +
        `and waited ${duration(sourceSeconds)} for them with the CPU idle.`;
      return { kind: 'serial-files', resource: name, finding, change: `Use ${steps.join(', with ')}.` };
    });
}

export function fewPages(trace: Trace): Advice[] {
  return longExtractions(trace)
    .filter(waitsOnSource)
    .flatMap(({ resource: { name, counts, extractParallelism }, sourceSeconds }) => {
      // Workers share files one by one, whatever their pages.
      if (counts.stepFiles) return [];
      const { stepPages: pages = 0, stepRows: items = 0 } = counts;
      // Unless the workers in use could at least double, smaller pages gain little.
      if (!counts.parallelized || pages === 0 || pages * 2 > Math.min(items, extractParallelism)) return [];
      const pageCount = pages === 1 ? '1 page' : `${pages} pages`;
      const size = pageSizeFor(items, extractParallelism);
      return {
        kind: 'few-pages',
        resource: name,
        finding:
          `.parallelize() in "${name}" had ${pageCount} for ${extractParallelism} workers, ` +
          `and the run waited ${duration(sourceSeconds)} with the CPU idle.`,
        change: `Put .chunk(${size}) before the step that waits: workers share pages, not rows.`,
      };
    });
}

export function wideListing({ resources = [] }: Trace): Advice[] {
  return resources.flatMap(({ name, counts: { namesListed = 0, filesMatched = 0, foldersListed = 0 } }) => {
    if (namesListed < MANY_NAMES || filesMatched === 0 || filesMatched > namesListed * FEW_MATCHES) return [];
    const change =
      foldersListed > 1
        ? 'Start fileGlob with the folders that hold those files, in place of "**" or "*": ' +
          'no other folder is listed then.'
        : 'Keep those files in a folder of their own, and point bucketUrl at it.';
    return {
      kind: 'wide-listing',
      resource: name,
      finding: `"${name}" listed ${count(namesListed)} names to match ${count(filesMatched)}.`,
      change,
    };
  });
}
