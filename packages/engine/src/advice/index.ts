// Reads a run's trace, and says what holds the run back and what to change.
import type { Advice, Trace } from '@millrace/core';
import { busyCpu, throttledCpu } from './cpu.js';
import { highMemory } from './memory.js';
import { fewPages, serialFiles, wideListing } from './reading.js';
import { repeatedWork } from './repeats.js';
import type { TraceHistory, AdviceRule } from './rule.js';
import { blobColumn, deepNesting, smallFiles } from './shape.js';

/** What can end a run comes first, then work that need not be done, then work that could go faster. */
const RULES: readonly AdviceRule[] = [
  highMemory,
  repeatedWork,
  throttledCpu,
  serialFiles,
  fewPages,
  smallFiles,
  deepNesting,
  blobColumn,
  wideListing,
  busyCpu,
];

/** Applies the rules in order. Each resource gets at most one piece of advice: the change to try first. */
export async function adviseOn(trace: Trace, history: TraceHistory): Promise<Advice[]> {
  const advice: Advice[] = [];
  for (const rule of RULES) {
    for (const piece of await rule(trace, history))
      if (!advice.some(({ resource }) => resource === piece.resource)) advice.push(piece);
  }
  return advice;
}

export const formatAdvice = ({ finding, change }: Advice): string => `${finding} ${change}`;
