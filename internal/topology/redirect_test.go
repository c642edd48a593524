package topology

import "testing"

func TestRedirectTarget(t *testing.T) {
	members := parseMembers(`a 10.0.0.1:6379@16379 myself,master - 0 0 1 connected 0-99 [7->-new] [8->-lost]
b 10.0.0.2:6379@16379,b.example master - 0 0 2 connected 100-199 250
new fd00::3:6379@16379 master - 0 0 0 connected
odd 10.0.0.4:6380@16380 master - 0 0 0 connected
lost :0@0 master,noaddr - 0 0 3 disconnected 300
`)
	for _, c := range []struct {
		slot       int
		port, want string
	}{
		{7, "6379", "[fd00::3]:6379"},
		{199, "6379", "10.0.0.2:6379"},
		{250, "7000", "10.0.0.2:7000"},
		{9, "6380", "10.0.0.4:6380"},
		{9, "6379", ""},
		{8, "6380", ""},
		{300, "0", ""},
	} {
		if got, err := redirectTarget(members, c.slot, c.port); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("slot %d on port %s: %q with error %v, want %q", c.slot, c.port, got, err, c.want)
		}
	}
}
