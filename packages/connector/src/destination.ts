export type { Destination } from '@millrace/core';
