package bundle

import "github.com/kubekeep/kubekeep/internal/resource"

type busyAPI struct{ resource.API }

func (busyAPI) GetsBeatList(resource.Place, int) bool { return true }

// Busy returns c as it is while the server would hold up every LIST.
func Busy(c *Cluster) *Cluster { return newCluster(busyAPI{c.api}) }
