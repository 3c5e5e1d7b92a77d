import type { Advice, Trace } from '@millrace/core';
import type { History, Rule } from './rule.js';

/** What can end a run comes first, then work that need not be done, then work that could go faster. */
const RULES: readonly Rule[] = [];

export async function adviseOn(trace: Trace, history: History): Promise<Advice[]> {
  const advice: Advice[] = [];
  for (const rule of RULES) advice.push(...(await rule(trace, history)));
  return advice;
}

export const sentenceOf = ({ finding, change }: Advice): string => `${finding} ${change}`;
