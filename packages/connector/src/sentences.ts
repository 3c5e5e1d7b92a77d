// Drivers' messages, made fit to be followed by a sentence of advice.
import { errorMessage } from '@millrace/core';

const endWithStop = (text: string): string => text.replace(/\.?$/, '.');

export const messageAsSentence = (error: unknown): string => endWithStop(errorMessage(error).trim());

/** Leaves out the lines in which a database quotes the statement. */
export const firstLineAsSentence = (error: unknown): string => endWithStop(errorMessage(error).replace(/\n[^]*/, ''));
