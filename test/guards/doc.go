// Package guards tests the rules on the real binary, in front of a real Redis.
package guards
