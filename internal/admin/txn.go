package admin

func (s *server) txnRoutes() []route { return nil }

var txnStatuses []errorStatus
